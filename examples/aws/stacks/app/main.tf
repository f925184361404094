module "labels" {
  source      = "../../modules/labels"
  environment = var.environment
  component   = "app"
}

resource "aws_security_group" "app" {
  name        = module.labels.name
  description = "HTTPS from the private subnets"
  vpc_id      = var.vpc_id

  ingress {
    protocol    = "tcp"
    from_port   = 443
    to_port     = 443
    cidr_blocks = var.subnet_cidrs
  }
}

resource "aws_cloudwatch_log_group" "app" {
  name              = module.labels.name
  retention_in_days = var.log_retention_days
}

resource "aws_iam_role" "app" {
  name = module.labels.name

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRole"
      Principal = { Service = "ecs-tasks.amazonaws.com" }
    }]
  })
}

resource "aws_iam_role_policy" "uploads" {
  name = "uploads"
  role = aws_iam_role.app.id

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect   = "Allow"
        Action   = ["s3:GetObject", "s3:PutObject"]
        Resource = "arn:aws:s3:::${var.bucket}/*"
      },
      {
        Effect   = "Allow"
        Action   = ["kms:Decrypt", "kms:GenerateDataKey"]
        Resource = var.kms_key_arn
      },
    ]
  })
}
