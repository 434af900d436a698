"""The heading correction of Baek, Um and Cho (2010).

A compass wanders at rest and has a bias in motion. So the heading is held while the vehicle stands, the bias is learnt
from the course over ground at high speed, and the known bias is taken out at any speed.
"""
