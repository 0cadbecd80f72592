road: 3
sidewalk: 4
building: 2
wall: 21
fence: 5
pole: 7
traffic light: 15
traffic sign: 9
vegetation: 6
terrain: 16
sky: 1
person: 10
rider: 17
car: 8
truck: 18
bus: 19
train: 20
motorcycle: 12
bicycle: 11
