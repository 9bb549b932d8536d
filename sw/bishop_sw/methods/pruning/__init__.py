"""Ways to choose the settings of ECP and Uncert."""
