"""Linear fits, moderation, the two engines that make p-values, and the choice between them."""
