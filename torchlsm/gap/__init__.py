"""The Mind the Gap model of Kim, Shah and Doshi-Velez (2015), for binary tables."""
