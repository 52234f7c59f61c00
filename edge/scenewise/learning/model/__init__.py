"""The model shared by classification and learning: views, ensemble and starter."""
