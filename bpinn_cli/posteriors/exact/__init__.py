"""The posterior with the equations solved exactly: find its modes, then importance sampling."""
