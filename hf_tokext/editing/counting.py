from ..learning.counting import blocks as blocks
