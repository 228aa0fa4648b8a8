"""EC2 and ECR: moto, behind what gives it time, faults and machines."""
