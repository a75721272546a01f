"""Attribution maps of classifiers, and measures of their faithfulness."""
