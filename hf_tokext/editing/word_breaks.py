from ..learning.counting import with_word_breaks as with_word_breaks
