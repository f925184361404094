module "labels" {
  source      = "../../modules/labels"
  environment = var.environment
  component   = "kms"
}

resource "aws_kms_key" "data" {
  description             = "Encrypts application data in ${var.environment}"
  deletion_window_in_days = var.deletion_window_days
}

resource "aws_kms_alias" "data" {
  name          = "alias/${module.labels.name}"
  target_key_id = aws_kms_key.data.key_id
}
