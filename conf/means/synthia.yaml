miou: [road, sidewalk, building, wall, fence, pole, traffic light, traffic sign, vegetation, sky, person,
       rider, car, bus, motorcycle, bicycle]
miou_13: [road, sidewalk, building, traffic light, traffic sign, vegetation, sky, person, rider, car, bus,
          motorcycle, bicycle]
