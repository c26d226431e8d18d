"""What the tests share: rigs, small models, a fake camera and a Ray cluster."""
