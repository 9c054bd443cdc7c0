"""Suites of instances run under hard limits with several settings, and the tables that compare those."""
