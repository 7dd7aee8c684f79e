"""Word segmenters: training, storing and scoring them. What cuts the text is in runtime/segmenters/."""
