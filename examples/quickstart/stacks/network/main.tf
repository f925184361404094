variable "cidr" {
  type = string
}

# terraform_data is built into the engine. It stands in for cloud resources here.
resource "terraform_data" "subnet" {
  count = 2
  input = cidrsubnet(var.cidr, 8, count.index)
}

output "subnets" {
  value = terraform_data.subnet[*].output
}
