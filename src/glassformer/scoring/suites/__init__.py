"""Test suites in SyntaxGym's format."""
