"""Using a trained model: predicting, scoring, pseudo-labelling and exporting."""
