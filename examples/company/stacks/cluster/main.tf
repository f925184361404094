variable "name" {
  type = string
}

variable "size" {
  type = string
}

variable "subnets" {
  type = list(string)
}

resource "terraform_data" "cluster" {
  input = {
    name    = var.name
    size    = var.size
    labels  = local.labels
    subnets = var.subnets
  }
}

output "id" {
  value = terraform_data.cluster.id
}
