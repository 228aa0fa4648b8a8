"""EC2, ECR and Secrets Manager. moto keeps the data, and this adds time, faults and machines."""
