"""Training a stock DT, scoring it, and replaying rows in a simulator."""
