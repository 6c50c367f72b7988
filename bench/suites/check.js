import { execFile } from 'node:child_process'
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { under } from '../support/table.js'

export const packages = ['yaml', 'dockerfile-ast']

const MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url))
const FILES_PER_WORKLOAD = 10

export async function run({ quick }) {
  const root = mkdtempSync(join(tmpdir(), 'lameduck-bench-'))
  const rows = []
  try {
    let written = 0
    for (const workloads of quick ? [10, 20] : [100, 1000, 2000]) {
      for (; written < workloads; written++) writeService(root, written)
      const seconds = await timeCheck(root, workloads)
      rows.push({
        label: `${workloads * FILES_PER_WORKLOAD} files, ${workloads} workloads`,
        value: seconds,
        target: workloads === 1000 ? under(3) : undefined,
        details: { 'ms a workload': ((seconds * 1000) / workloads).toFixed(1) },
      })
    }
  } finally {
    rmSync(root, { recursive: true, force: true })
  }
  const notes = [
    'One run each, from start to exit. Of every ten workloads, seven are on Kubernetes, and one each on Compose, ECS JSON and Terraform.',
  ]
  return [{ title: 'lameduck check --json on a generated repository', unit: 'seconds', digits: 2, rows, notes }]
}

async function timeCheck(cwd, workloads) {
  const began = performance.now()
  const running = promisify(execFile)(process.execPath, [MAIN, 'check', '--json'], { cwd, maxBuffer: 2 ** 28 })
  const { stdout } = await running.catch((error) => (error.code === 1 ? error : Promise.reject(error)))
  const seconds = (performance.now() - began) / 1000
  const { summary } = JSON.parse(stdout)
  if (summary.workloads !== workloads || summary.skipped > 0)
    throw new Error(`It misread the repository: ${JSON.stringify(summary)}`)
  return seconds
}

function writeService(root, index) {
  const name = `service-${index}`
  const files = {
    ...([compose, taskDefinition, terraform][index % 10] ?? kubernetes)(name),
    ...(index % 3 === 0 ? springApp() : nodeApp(name)),
    '.gitignore': 'dist/\n*.log\n',
    'README.md': `# ${name}\n`,
    'openapi.yaml': `openapi: 3.1.0\npaths:\n${'  /orders:\n    get: { summary: Lists orders }\n'.repeat(20)}`,
    'src/messages.json': JSON.stringify({ greeting: 'Hello' }),
    'src/orders.sql': 'select 1;\n',
    'src/index.html': '<p>Hello</p>\n',
  }
  for (const [path, text] of Object.entries(files)) {
    const file = join(root, 'services', name, path)
    mkdirSync(dirname(file), { recursive: true })
    writeFileSync(file, text)
  }
}

function nodeApp(name) {
  return {
    Dockerfile: 'FROM node:22-slim\nWORKDIR /app\nCOPY . .\nRUN npm ci\nCMD ["npm", "start"]\n',
    'package.json': JSON.stringify({ name, scripts: { start: 'node src/server.js' }, dependencies: { lameduck: '*' } }),
    'src/server.js': "import 'lameduck'\n",
  }
}

function springApp() {
  return {
    Dockerfile: 'FROM eclipse-temurin:21\nCOPY build/app.jar /\nENTRYPOINT ["java", "-jar", "/app.jar"]\n',
    'build.gradle': "plugins { id 'org.springframework.boot' version '3.4.1' }\n",
    'src/main/resources/application.yml': 'spring:\n  lifecycle:\n    timeout-per-shutdown-phase: 25s\n',
  }
}

function compose(name) {
  return { 'compose.yaml': `services:\n  ${name}:\n    build: .\n    stop_grace_period: 40s\n` }
}

function taskDefinition(name) {
  return {
    'task.json': JSON.stringify({ family: name, containerDefinitions: [{ name, image: name, stopTimeout: 40 }] }),
  }
}

function terraform(name) {
  return {
    'main.tf': `resource "aws_ecs_task_definition" "app" {
  family                = "${name}"
  container_definitions = jsonencode([{ name = "${name}", image = "${name}", stopTimeout = 40 }])
}
`,
  }
}

function kubernetes(name) {
  return {
    'deploy.yaml': `apiVersion: apps/v1
kind: Deployment
metadata:
  name: ${name}
spec:
  replicas: 2
  selector:
    matchLabels:
      app: ${name}
  template:
    metadata:
      labels:
        app: ${name}
    spec:
      terminationGracePeriodSeconds: 40
      containers:
        - name: app
          image: example/${name}:1.0
          ports:
            - containerPort: 8080
          readinessProbe:
            httpGet:
              path: /health/ready
              port: 8080
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
---
apiVersion: v1
kind: Service
metadata:
  name: ${name}
spec:
  selector:
    app: ${name}
  ports:
    - port: 8080
`,
  }
}
