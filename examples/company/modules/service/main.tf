variable "name" {
  type = string
}

variable "size" {
  type = string
}

variable "cluster" {
  type = string
}

variable "database_url" {
  type      = string
  sensitive = true
}

variable "replicas" {
  type    = number
  default = 2
}

resource "terraform_data" "service" {
  input = {
    name     = var.name
    size     = var.size
    labels   = local.labels
    cluster  = var.cluster
    database = sha256(var.database_url)
    replicas = var.replicas
  }
}

output "url" {
  value = "http://${var.name}.internal"
}
