"""Formulas such as `pH + poly(moisture, 2) + (1 | site)`. None is ever run as Python."""
