"""Operations on entire tables: copy, dump, load and verify."""
