"""A source run through a transducer: the trie walk, the hypothesis pool and the search."""
