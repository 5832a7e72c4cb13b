"""What every layer needs: errors, dtypes, text and plugins."""
