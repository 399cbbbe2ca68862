"""What a study and a trial store, as typed values. No other package reads or writes their attributes."""
