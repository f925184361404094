module "labels" {
  source      = "../../modules/labels"
  environment = var.environment
  component   = "storage"
}

resource "aws_s3_bucket" "uploads" {
  bucket_prefix = "${module.labels.name}-"
  force_destroy = var.force_destroy
}

resource "aws_s3_bucket_server_side_encryption_configuration" "uploads" {
  bucket = aws_s3_bucket.uploads.id

  rule {
    bucket_key_enabled = true

    apply_server_side_encryption_by_default {
      sse_algorithm     = "aws:kms"
      kms_master_key_id = var.kms_key_arn
    }
  }
}
