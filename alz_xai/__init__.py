"""The two papers on Alzheimer's disease in brain MRI."""
