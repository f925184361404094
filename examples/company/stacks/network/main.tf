variable "name" {
  type = string
}

variable "size" {
  type = string
}

variable "cidr" {
  type = string
}

resource "terraform_data" "network" {
  input = {
    name   = var.name
    size   = var.size
    labels = local.labels
    cidr   = var.cidr
  }
}

output "subnets" {
  value = cidrsubnets(var.cidr, 4, 4)
}
