"""Plots and pages made from results. Matplotlib loads only when a picture is drawn."""
