# A Ray cluster on AWS: an on-demand head, and spot GPU workers that scale from zero.
# Fill in each CHANGE-ME, then `ray up infra/aws.yaml`: see docs/clusters.md.
cluster_name: pdeloom
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
  # No public addresses: run `ray up` from inside the VPC, or through your VPN.
  use_internal_ips: true

auth:
  ssh_user: ubuntu

docker:
  image: CHANGE-ME/pdeloom:cuda
  container_name: pdeloom
  run_options:
    - --user=root
    - --ulimit=nofile=65536:65536
    - --env=RAY_AUTH_MODE=token
    - --env=RAY_AUTH_TOKEN_PATH=/root/.ray/auth_token
    - --env=PDELOOM_STORAGE=s3://CHANGE-ME/pdeloom
    - --env=MLFLOW_TRACKING_URI=http://CHANGE-ME:5000

# The token that `ray get-auth-token --generate` made on your machine.
file_mounts:
  /root/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      # An image with Docker and NVIDIA's driver, such as the Deep Learning Base GPU AMI.
      ImageId: &image ami-CHANGE-ME
      SubnetIds: &subnets [subnet-CHANGE-ME]
      # Naming a group keeps Ray from making one that opens SSH to the world. Yours should admit
      # all traffic from itself, and SSH from your own network.
      SecurityGroupIds: &groups [sg-CHANGE-ME]
      # This role reads and writes the bucket, launches instances and passes the workers' role.
      IamInstanceProfile: {Name: CHANGE-ME-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      SubnetIds: *subnets
      SecurityGroupIds: *groups
      # This role reads and writes the bucket.
      IamInstanceProfile: {Name: CHANGE-ME-worker}
      BlockDeviceMappings: *disk

# The image holds everything.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
