"""What any program needs: errors, argument checks, files, progress bars. It knows no model."""
