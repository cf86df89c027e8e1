"""How results are shown: as text, HTML, data frames, figures and graphs."""
