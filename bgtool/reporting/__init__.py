"""`report`: one HTML page of plots."""
