module "labels" {
  source      = "../../modules/labels"
  environment = var.environment
  component   = "network"
}

resource "aws_vpc" "main" {
  cidr_block = var.cidr
  tags       = { Name = module.labels.name }
}

resource "aws_subnet" "private" {
  for_each = { for index, zone in var.zones : zone => index }

  vpc_id            = aws_vpc.main.id
  availability_zone = "${var.region}${each.key}"
  cidr_block        = cidrsubnet(var.cidr, 8, each.value)
  tags              = { Name = "${module.labels.name}-${each.key}" }
}
