"""Published methods that run only centrally, for comparison."""
