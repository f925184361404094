variable "name" {
  type = string
}

variable "size" {
  type = string
}

variable "zone" {
  type = string
}

variable "origins" {
  type = list(string)
}

resource "terraform_data" "distribution" {
  input = {
    name    = var.name
    size    = var.size
    labels  = local.labels
    origins = var.origins
  }
}

output "url" {
  value = "https://${var.name}.${var.zone}"
}

output "origins" {
  value = var.origins
}
