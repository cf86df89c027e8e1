"""How results are shown: heat maps, figures, graphs and coloured text."""
