"""Every figure and table of the papers: python -m experiments"""
