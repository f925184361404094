output "vpc_id" {
  value = aws_vpc.main.id
}

output "subnet_cidrs" {
  value = [for subnet in aws_subnet.private : subnet.cidr_block]
}
