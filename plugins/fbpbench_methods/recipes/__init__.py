"""The named methods. These modules hold only options and words, so they import no torch."""
