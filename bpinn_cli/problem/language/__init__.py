"""The expression language: text into sympy, and sympy into numbers."""
