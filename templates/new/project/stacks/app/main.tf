variable "environment" {
  description = "The env that this is deployed in."
  type        = string
}

variable "network_id" {
  description = "The network to run in."
  type        = string
}

variable "replicas" {
  description = "How many servers to run."
  type        = number
}

module "labels" {
  source      = "../../modules/labels"
  component   = "app"
  environment = var.environment
}

resource "terraform_data" "server" {
  count            = var.replicas
  input            = "${module.labels.name}-${count.index + 1}"
  triggers_replace = var.network_id
}

output "servers" {
  value = terraform_data.server[*].output
}
