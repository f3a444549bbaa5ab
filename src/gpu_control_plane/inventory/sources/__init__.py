"""One parser for each source of facts about cards. Raw strings stop here."""
