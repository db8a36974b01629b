"""From a method's plan to the episodes that are written."""
