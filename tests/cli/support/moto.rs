//! A stand-in for AWS on a loopback port.

use std::net::TcpStream;

use regex::Regex;
use serde_json::{Value, json};

use super::http::{self, Message};
use super::{Command, Engine, Running, tool};

/// The server is killed when this is dropped.
pub struct Moto {
    _server: Running,
    host: String,
}

impl Moto {
    /// The region of `env`, `yaml` and the lock tables, and of `examples/aws`'s state.
    pub const REGION: &str = "eu-west-1";

    pub fn start() -> Self {
        // It picks the port itself, so no other test can take it meanwhile.
        let mut server = Command::new(&tool("moto/bin/moto_server"), "-H 127.0.0.1 -p 0")
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .start();
        let banner = server.expect("Press CTRL+C").text();
        let host = Regex::new(r"127\.0\.0\.1:\d+").unwrap().find(&banner).unwrap().as_str().to_owned();
        Self { _server: server, host }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.host)
    }

    /// Points the AWS provider and the S3 backend here. For `Project::envs`.
    pub fn env(&self) -> [(&'static str, String); 6] {
        [
            ("AWS_ACCESS_KEY_ID", "test".to_owned()),
            ("AWS_SECRET_ACCESS_KEY", "test".to_owned()),
            ("AWS_REGION", Self::REGION.to_owned()),
            ("AWS_ENDPOINT_URL", self.url()),
            // The provider puts the account's id before the endpoint's host for
            // S3 Control, which only a proxy can then deliver. As a proxy, moto
            // also keeps a request that ignores the endpoint from leaving the machine.
            ("HTTP_PROXY", self.url()),
            ("HTTPS_PROXY", self.url()),
        ]
    }

    /// The `backend` key of a `stacks.yaml`, with state at `ENV/STACK.tfstate`.
    /// It does not lock: append `"    use_lockfile: true\n"` or `"    dynamodb_table: NAME\n"`.
    pub fn yaml(&self, engine: Engine, bucket: &str) -> String {
        let url = self.url();
        let mut lines = vec![
            format!("bucket: {bucket}"),
            "key: ${{ env }}/${{ stack }}.tfstate".to_owned(),
            format!("region: {}", Self::REGION),
        ];
        if engine == Engine::Terraform1_5 {
            let keys = ["endpoint", "dynamodb_endpoint", "iam_endpoint", "sts_endpoint"];
            lines.extend(keys.map(|key| format!("{key}: {url}")));
            lines.push("force_path_style: true".to_owned());
        } else {
            lines.push("endpoints:".to_owned());
            lines.extend(["s3", "dynamodb", "iam", "sts"].map(|key| format!("  {key}: {url}")));
            lines.push("use_path_style: true".to_owned());
        }
        format!("backend:\n  s3:\n    {}\n", lines.join("\n    "))
    }

    pub fn create_bucket(&self, name: &str) {
        let region = format!("<LocationConstraint>{}</LocationConstraint>", Self::REGION);
        let body = format!("<CreateBucketConfiguration>{region}</CreateBucketConfiguration>");
        self.s3("PUT", name, &body).unwrap();
    }

    pub fn buckets(&self) -> Vec<String> {
        elements("Name", &self.s3("GET", "", "").unwrap())
    }

    pub fn keys(&self, bucket: &str) -> Vec<String> {
        elements("Key", &self.s3("GET", &format!("{bucket}?list-type=2"), "").expect("the bucket exists"))
    }

    pub fn read(&self, bucket: &str, key: &str) -> Option<String> {
        self.s3("GET", &format!("{bucket}/{key}"), "")
    }

    pub fn write(&self, bucket: &str, key: &str, text: &str) {
        self.s3("PUT", &format!("{bucket}/{key}"), text).expect("the bucket exists");
    }

    pub fn create_lock_table(&self, name: &str) {
        let table = json!({
            "TableName": name,
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [{"AttributeName": "LockID", "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": "LockID", "AttributeType": "S"}],
        });
        self.dynamodb("CreateTable", &table);
    }

    /// Any DynamoDB action, such as `PutItem` to plant a lock or `Scan` to find one.
    pub fn dynamodb(&self, action: &str, input: &Value) -> Value {
        let target = format!("X-Amz-Target: DynamoDB_20120810.{action}");
        let head = ["POST / HTTP/1.1", "Content-Type: application/x-amz-json-1.0", &target];
        serde_json::from_str(&self.request("dynamodb", &head, &input.to_string()).unwrap()).unwrap()
    }

    /// The key, secret and token of a role in `account`.
    pub fn credentials_in(&self, account: &str) -> [String; 3] {
        let head = ["POST / HTTP/1.1", "Content-Type: application/x-www-form-urlencoded"];
        let form = format!(
            "Action=AssumeRole&Version=2011-06-15&RoleSessionName=test&RoleArn=arn:aws:iam::{account}:role/deploy"
        );
        let answer = self.request("sts", &head, &form).unwrap();
        ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|name| elements(name, &answer).remove(0))
    }

    fn s3(&self, method: &str, path: &str, body: &str) -> Option<String> {
        let head = [&format!("{method} /{path} HTTP/1.1"), "Content-Type: application/octet-stream"];
        self.request("s3", &head, body)
    }

    /// `None` for a 404.
    fn request(&self, service: &str, head: &[&str], body: &str) -> Option<String> {
        // moto takes service and region from the signature, and does not verify it.
        let scope = format!("test/20260101/{}/{service}/aws4_request", Self::REGION);
        let signature = format!("Authorization: AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
        let host = format!("Host: {}", self.host);
        let stream = TcpStream::connect(&self.host).unwrap();
        http::send(&stream, &[head, &[&host, &signature]].concat(), body).unwrap();
        let response = Message::receive(&stream).unwrap();
        match response.word(1) {
            "200" | "204" => Some(response.body),
            "404" => None,
            status => panic!("moto answered {status} to {}: {}", head[0], response.body),
        }
    }
}

fn elements(name: &str, xml: &str) -> Vec<String> {
    let element = Regex::new(&format!("<{name}>([^<]*)</{name}>")).unwrap();
    element.captures_iter(xml).map(|found| found[1].to_owned()).collect()
}
