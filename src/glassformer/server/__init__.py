"""HTTP: what every app of Glassformer's needs in order to listen safely."""
