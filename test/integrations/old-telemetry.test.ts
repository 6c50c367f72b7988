import { afterAll, expect, test, vi } from 'vitest'
import { otelMetrics } from '../../src/integrations/opentelemetry.js'
import { prometheusMetrics } from '../../src/integrations/prometheus.js'
import { refusalOf } from '../support/libraries.js'

vi.mock('@opentelemetry/api', () => ({ metrics: undefined }))
vi.mock('prom-client', () => ({
  register: {},
  Gauge: class {
    get() {}
  },
}))
afterAll(() => {
  vi.doUnmock('@opentelemetry/api')
  vi.doUnmock('prom-client')
})

test('an OpenTelemetry API without metrics is refused', () => {
  expect(() => otelMetrics()).toThrow(refusalOf('@opentelemetry/api'))
})

test('a prom-client whose gauges ignore collect is refused', () => {
  expect(() => prometheusMetrics()).toThrow(refusalOf('prom-client'))
})
