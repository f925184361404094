variable "environment" {
  description = "The env that this is deployed in."
  type        = string
}

variable "cidr" {
  description = "The network's address range."
  type        = string
}

module "labels" {
  source      = "../../modules/labels"
  component   = "network"
  environment = var.environment
}

# terraform_data is built into the engine. Put real resources in its place.
resource "terraform_data" "network" {
  input            = module.labels.name
  triggers_replace = var.cidr
}

output "network_id" {
  value = terraform_data.network.id
}
