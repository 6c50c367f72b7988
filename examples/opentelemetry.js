import { createServer } from 'node:http'
import { OTLPMetricExporter } from '@opentelemetry/exporter-metrics-otlp-http'
import { MeterProvider, PeriodicExportingMetricReader } from '@opentelemetry/sdk-metrics'
import { createLifecycle, httpServer } from 'lameduck'
import { otelMetrics } from 'lameduck/opentelemetry'

const reader = new PeriodicExportingMetricReader({ exporter: new OTLPMetricExporter() })
const provider = new MeterProvider({ readers: [reader] })
const server = createServer((_request, response) => response.end('hello\n'))

const life = createLifecycle()
life.onExit('telemetry', () => provider.shutdown())
life.add(otelMetrics(provider))
life.add(httpServer(server.listen(process.env.PORT ?? 3000)))
await life.start()
