variable "name" {
  type = string
}

variable "size" {
  type = string
}

variable "pager" {
  type = string
}

resource "terraform_data" "alarms" {
  input = {
    name   = var.name
    size   = var.size
    labels = local.labels
    pager  = var.pager
  }
}

output "pager" {
  value = var.pager
}
