"""From files as users have them to rows of images, each with its label and subject."""
