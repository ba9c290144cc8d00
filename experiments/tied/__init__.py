"""Does the tied surrogate beat thresholding? And how well calibrated are the links?"""
